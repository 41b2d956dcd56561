"""Creates the nodes, volumes, routers and packet filters that OpenStack's databases describe."""
