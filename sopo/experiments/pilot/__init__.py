"""`sopo pilot`: finds out, in a set time, whether guidance helps on a task."""
