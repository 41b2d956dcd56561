"""Makes what OpenStack's databases describe real: nodes, volumes, routers and packet filters."""
