"""The two-way side of paging, and the checks that paging itself works."""
