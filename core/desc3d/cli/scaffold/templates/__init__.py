"""Starting points for plugins. Each is copied as it stands, with its class renamed."""
