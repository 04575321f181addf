"""The gate that stands before every call: policies, then whoever approves."""
