"""The domain: messages, their states, the rules that move them, and the store."""
