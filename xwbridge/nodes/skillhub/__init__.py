"""The `skillhub` node: folders that each hold a SKILL.md."""
