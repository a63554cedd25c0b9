"""What a run reads: its rows or its text, the part that is held out, and a teacher's outputs."""
