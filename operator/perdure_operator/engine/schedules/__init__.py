"""The rules of schedules: which times a spec names, and what to do as each one comes."""
