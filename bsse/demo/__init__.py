"""The demo's input and its test: patches of real photographs."""
