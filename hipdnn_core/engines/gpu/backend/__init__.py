"""From launches to a plan that runs: compile, cache, lay out the workspace, launch."""
