"""What can be known about a job before it runs. The API checks submissions with it."""
