"""What a site does about waste: warnings, cancels and the digest. Only this may touch a job."""
