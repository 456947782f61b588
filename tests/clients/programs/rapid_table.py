from rapid_table import ModelType, RapidTable, RapidTableInput


def load(model, table):
    engine = RapidTable(RapidTableInput(model_type=ModelType.PPSTRUCTURE_ZH, model_dir_or_path=model))

    def read():
        found = engine(table)
        return {"html": found.pred_htmls[0], "cells": found.cell_bboxes[0]}

    return read
