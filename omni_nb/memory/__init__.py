"""What an agent remembers beyond its context window: storing, searching and forgetting it."""
