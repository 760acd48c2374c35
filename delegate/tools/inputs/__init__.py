"""The files that a user gives beside a model: arrays, pictures, sound and labels."""
