#include "framework/arrow/readers.h"

void trainer_open_table(const trainer::data::TableRequest& request, trainer::data::ReadMore& rows) {
  rows =
      request.text ? trainer::tables::open_csv(request) : trainer::tables::open_columnar(request);
}
