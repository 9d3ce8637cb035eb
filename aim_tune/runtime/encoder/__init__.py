"""The step inside the vision encoder: its blocks run on fewer patches, and give back a whole grid."""
