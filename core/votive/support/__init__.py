"""General helpers that do not depend on voting: argument checks, files, images and threads."""
