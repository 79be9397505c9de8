"""From parts to a stored summary and its reports, under any scheduler."""
