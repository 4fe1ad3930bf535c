"""What happens to a job when its worker, its provider or Redis goes away."""
