"""ACE-Step 1.5: a planner writes codes, a diffusion transformer and a VAE make them a song."""
