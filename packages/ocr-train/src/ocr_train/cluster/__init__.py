"""Start Ray on a node, and wait for a cluster to be whole."""
