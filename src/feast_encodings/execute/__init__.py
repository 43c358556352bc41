"""Where the steps of a large job run. Executors move tables about, and decide nothing."""
