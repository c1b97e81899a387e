from processor.cli import main

main(prog_name="threshold")
