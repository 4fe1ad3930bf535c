"""What references stand for, in each instance of each module."""
