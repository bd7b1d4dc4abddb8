"""showgrad"""
