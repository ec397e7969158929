"""How each op becomes expressions and kernel launches. A module registers its ops with `lowers`."""
