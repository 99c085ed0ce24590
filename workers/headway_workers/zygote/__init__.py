"""A zygote imports torch once and forks the workers and probes, each of which would need seconds to import it."""
