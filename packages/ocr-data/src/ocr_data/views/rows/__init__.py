"""What each selected record looks like as a row: its prompt, label and ground truth."""
