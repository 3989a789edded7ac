# The operator's image has Perdure's SDK and Temporal's, and its entry point is the `perdure` command.
ARG PERDURE=perdure:dev
FROM $PERDURE
COPY . /app/orders
