"""What a job's owner should change, by the rules in etc/advice.yaml and the site's own."""
