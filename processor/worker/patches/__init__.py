"""Every touch of Faust's internals. tests/unit/test_patches.py fails when an upgrade moves one."""
