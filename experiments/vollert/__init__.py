"""The studies of Vollert, Ortner and Pilz (2019), reconstructed: test functions and a magnetic sensor."""
