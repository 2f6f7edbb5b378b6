"""Finds the questions, answers and evidence in chats and traces."""
