"""Files and arrays become a Pool; scaling."""
