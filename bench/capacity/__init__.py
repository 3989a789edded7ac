"""What one server carries: many runs, tasks, timers, workers and namespaces, and more load than it can serve."""
