ARG PERDURE=perdure:dev
FROM $PERDURE
COPY . /app/publishing
