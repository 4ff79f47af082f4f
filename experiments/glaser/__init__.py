"""The experiments of Glaser, Schick, Petridis and Heuveline (2016), on a simulated bench."""
