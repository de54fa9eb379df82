openapi: 3.0.3
info: {title: Shop, version: 2027-01-01}
servers:
  - url: /{version}
    variables: {version: {default: v1}}
security: [{header: []}, {query: []}, {basic: []}]
paths:
  /items:
    get:
      operationId: listItems
      tags: [items]
      summary: List the items
      parameters:
        - {name: tag, in: query, schema: {type: array, items: {type: string}}}
        - {name: ids, in: query, explode: false, schema: {type: array, items: {type: integer}}}
        - {name: country, in: query, schema: {type: string, enum: [NO, on, 012, 2027-01-01]}}
        - {name: price, in: query, style: deepObject, schema: {type: object, properties: {max: {type: number}}}}
        - {name: theme, in: cookie, schema: {type: string}}
      responses: &responses {200: {description: Fine}}
    post:
      operationId: addItem
      tags: [items]
      parameters:
        - {name: dry, in: query, schema: {type: boolean}}
        - $ref: '#/components/parameters/Trace'
      requestBody: &item
        required: true
        content: {application/json: {schema: {$ref: '#/components/schemas/Item'}}}
      responses: *responses
  /items/{name}:
    parameters: [{name: name, in: path, required: true, schema: {type: string}}]
    patch: {operationId: changeItem, requestBody: *item}
    delete: {}
    head: {}
  /login:
    post:
      operationId: logIn
      security: []
      requestBody:
        content:
          application/x-www-form-urlencoded:
            schema: {properties: {user: {type: string}, about: {type: object}, roles: {type: array}}}
            encoding: {about: {style: deepObject, explode: true}, roles: {explode: false}}
  /sets/{key}:
    put:
      operationId: putSets
      parameters:
        - {name: key, in: path, schema: &list {anyOf: [{type: array, items: {type: string}}, {type: 'null'}]}}
        - {name: X-Tags, in: header, schema: *list}
        - {name: by, in: query, style: pipeDelimited, schema: *list}
        - {name: page, in: query, schema: {anyOf: [{properties: {size: {type: integer}}}, {type: 'null'}]}}
      requestBody: {content: {'application/json; version=2; charset=latin1': {}}}
  /note:
    put: {operationId: setNote, requestBody: {content: {text/plain: {}}}}
    post: {operationId: touchNote}
  /photo:
    post: {requestBody: {content: {multipart/form-data: {}}}}
    put: {servers: [{url: /uploads}]}
    get: {parameters: [{$ref: 'common.yaml#/Size'}]}
    delete: {security: [{header: [], query: []}]}
    patch: {parameters: [{$ref: '#/components/parameters/Loop'}]}
components:
  parameters:
    Trace: {name: X-Trace, in: header, schema: {type: string}}
    Loop: {$ref: '#/components/parameters/Loop'}
  schemas:
    Item:
      allOf:
        - {type: object, required: [id, name], properties: {id: {type: integer, readOnly: true}, name: {type: string}}}
        - properties:
            price: {type: number, nullable: true, minimum: 0, exclusiveMinimum: true}
            parts: {type: array, items: {$ref: '#/components/schemas/Item'}}
  securitySchemes:
    header: {type: apiKey, in: header, name: X-Key}
    query: {type: apiKey, in: query, name: key}
    basic: {type: http, scheme: basic}
