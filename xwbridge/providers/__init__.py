"""One client service for each upstream protocol. A provider translates and does nothing else."""
