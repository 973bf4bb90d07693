"""Start Ray on a node, submit a run to a scheduler, and run the submitted job on its nodes."""
