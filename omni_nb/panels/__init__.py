"""What `agent.context`, `.memory`, `.registry`, `.history` and `.approvals` return."""
