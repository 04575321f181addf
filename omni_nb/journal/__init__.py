"""The event store, the branches that its turns form, and replay."""
