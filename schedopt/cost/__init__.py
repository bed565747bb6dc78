"""The machine, and the one estimate of time that every move uses, on CPUs and on GPUs."""
