"""What flows are made of: effects, tasks, time, the request, and what an error means."""
