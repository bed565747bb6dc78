"""The search by measurement. `tuner.py` is the loop.

changes.py proposes trials --> model.py picks some --> judge.py has bench.py time them --> records.py keeps the times
      ^                               ^                                 |
      +----- the fastest so far ------+----------- corrects ------------+--> final.py: a rematch, and verifying
"""
