"""The tutorial's example: a workflow that works out an average with the help of a remote calculator."""
