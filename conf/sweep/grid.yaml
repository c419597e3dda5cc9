rank_by: eer
space: null
