"""Real workers under load and faults, judged afterwards against a separate model. Start reading at trial.py."""
