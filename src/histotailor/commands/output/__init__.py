"""What the commands that write into an --out folder share."""
