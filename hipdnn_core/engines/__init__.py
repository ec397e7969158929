"""The engine interface, and the two engines that come with the package."""
