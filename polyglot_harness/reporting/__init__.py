"""What runs are turned into: records, comparisons, pages and progress."""
