"""Files and text that people and other tools read: state files, plans and archives."""
