"""Tables, plots and the report, made from DataFrames, trees and findings alone."""
