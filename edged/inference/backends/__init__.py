"""The devices that run a model, and the pool that shares them between threads."""
